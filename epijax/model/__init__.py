"""The diffusion model. It computes with arrays and touches no files, tables or plots."""
