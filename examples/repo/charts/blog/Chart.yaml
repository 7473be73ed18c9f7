apiVersion: v2
name: blog
version: 0.1.0
