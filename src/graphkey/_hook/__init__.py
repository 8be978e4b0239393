"""Puts the sessions of an unchanged program through the cache."""
