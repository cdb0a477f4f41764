"""The graph IR: nodes, typed values and symbolic dims. It knows no operator and no file format."""
