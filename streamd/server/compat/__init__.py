"""Other services' protocols, a file each. docs/compatibility.md tables what is honoured, ignored and refused."""
