"""glTF 2.0. Every mesh file becomes a Document, so that one reader and one writer serve all formats."""
