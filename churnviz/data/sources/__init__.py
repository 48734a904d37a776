"""Files, workbooks and DataFrames as raw tables."""
