"""What a trace says about its program: its pattern, phases, character and balance."""
