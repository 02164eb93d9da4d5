"""Users' rows and labels: conversion at the API boundary, and encoding as a float matrix."""
