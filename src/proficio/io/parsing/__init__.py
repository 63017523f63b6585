"""Finding the header, the data rows and the column types of text files and workbooks."""
