"""Reading and writing files: tables and saved fits."""
