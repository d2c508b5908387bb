"""Downloads, validates and loads the checkpoints that LumiTex and RelitTrellis were published with."""
