"""Everything that differs between TVM versions, and small tools to read and build TIR."""
