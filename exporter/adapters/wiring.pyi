from adapters.wiring import assemble as assemble
