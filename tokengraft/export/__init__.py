"""Writing an adapted vocabulary as files that each runtime loads as they are."""
