"""Work that repeats. Beat only sends ticks: the ledger decides what is due."""
