"""Allows a Deployment's containers to run only images from one registry."""


def main(resource_list):
    for item in resource_list["items"]:
        if item["kind"] != "Deployment":
            continue
        for i, container in enumerate(item["spec"]["template"]["spec"]["containers"]):
            if not container["image"].startswith("registry.example/"):
                resource_list["results"].append({
                    "severity": "error",
                    "message": "the image must come from registry.example",
                    "resourceRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": item["metadata"]["name"]},
                    "field": {"path": f"spec.template.spec.containers[{i}].image"},
                })
