from adapters.spec import document as document, files as files
