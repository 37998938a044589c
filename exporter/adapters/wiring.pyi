from adapters.wiring import assemble as assemble, spec as spec, spec_file as spec_file
