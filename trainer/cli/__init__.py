"""Every command: parsing and printing only."""
