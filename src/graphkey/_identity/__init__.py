"""What a value, a function, a library or a toolchain is. It knows no cache."""
