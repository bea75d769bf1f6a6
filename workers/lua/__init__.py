"""The ledger's scripts. Each is run with prelude.lua in front of it."""
