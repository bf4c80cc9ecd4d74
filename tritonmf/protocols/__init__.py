"""What a backend offers the solvers and the serving code."""
