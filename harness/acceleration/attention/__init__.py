"""torch's attention on a kernel of ours, with the same bits. It knows no model."""
