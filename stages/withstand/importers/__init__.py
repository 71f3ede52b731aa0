"""Models made elsewhere, turned into networks where they are chains of known layers."""
