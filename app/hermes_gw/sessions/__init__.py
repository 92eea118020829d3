"""Sessions: their events and fold, their versions and lifecycle, and the spend read from them."""
