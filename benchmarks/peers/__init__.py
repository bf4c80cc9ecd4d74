"""Other libraries, each with its best settings and our number of threads. All are optional."""
