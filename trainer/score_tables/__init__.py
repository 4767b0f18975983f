"""`oarlock score`: any system's predictions against labels."""
