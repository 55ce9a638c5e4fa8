"""Fine-tuning and pretraining on Ray Train."""
