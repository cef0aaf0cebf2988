"""The default detector: boosted trees and a model of normal behaviour, both with context."""
