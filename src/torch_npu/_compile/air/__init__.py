"""What stands behind `torchair` and `npugraph_ex`, upstream's two graph compilers."""
