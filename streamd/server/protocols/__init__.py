"""A folder for each service's protocols. docs/compatibility.md tables what is honoured, ignored and refused."""
