from adapters.wiring import assemble as assemble, spec_file as spec_file
