"""Push a data folder to the Hugging Face Hub, and pull it back."""
