from adapters.wiring import assemble as assemble, merged_actions as merged_actions
