"""The training strategies of `ProtectedClassifier`, and the selection among their models."""
