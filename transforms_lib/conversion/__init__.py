"""The steps of a conversion as plain functions: screen, count, plan, render, write and commit."""
