"""The papers' comparisons: Sun's baselines and Mitrović's RFM-augmented node2vec."""
