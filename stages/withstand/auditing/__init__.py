"""The audit: attacks and proofs in one cascade, with checks for misleading models."""
