"""Plain NumPy versions of both systems, written from the equations. They import nothing of ours."""
