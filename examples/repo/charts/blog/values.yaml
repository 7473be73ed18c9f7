image: registry.example/blog:3.1
