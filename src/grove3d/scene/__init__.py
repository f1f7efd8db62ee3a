"""Scene graph nodes, and the flat scene table that mirrors them."""
