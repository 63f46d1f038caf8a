"""One file for each public function: its signature, its docstring and its job."""
