"""A file or a folder for each command, and what only they share. Nothing else imports these."""
