"""An index in Milvus, which holds rows, filters and sparse vectors. MaxSim runs in the client."""
