"""The association tests: arrays in, a frozen result out."""
