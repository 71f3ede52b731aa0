"""Lower bounds on the margin, and the search that tightens them."""
