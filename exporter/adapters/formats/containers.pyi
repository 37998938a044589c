from adapters.formats.containers import (
    blob as blob,
    checkpoint as checkpoint,
    detect as detect,
    mlagents_run as mlagents_run,
    pretrained as pretrained,
    samples_file as samples_file,
    steps as steps,
    text as text,
)
