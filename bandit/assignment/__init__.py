"""Assignment rules, hashes and decision ids. Nothing here accesses Redis."""
