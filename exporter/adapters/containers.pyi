from adapters.containers import checkpoint as checkpoint, detect as detect, samples_file as samples_file
