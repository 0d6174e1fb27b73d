"""Classical machine learning: the ai.onnx.ml operators, as scikit-learn, XGBoost and LightGBM export them."""
