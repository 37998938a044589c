"""The spec and its lowering to the IR. Every network is put together from spec entries."""
