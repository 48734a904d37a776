"""Raw tables as typed tables, a Dataset and an IngestReport."""
