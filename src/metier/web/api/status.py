"""Routes for the server's health, its catalogue of resources, and its running work."""

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from metier.careers.documents import MAX_DOCUMENT_BYTES
from metier.web.activities import Activity
from metier.web.api.fields import MAX_BATCH_SIZE
from metier.web.security import MAX_JSON_BYTES
from metier.web.services import get_services

router = APIRouter(prefix="/api", tags=["Server"])


class Health(BaseModel):
    status: str = "ok"


class Model(BaseModel):
    name: str
    identity: str | None = Field(description="Null until the model's first use")
    levels: list[str]
    default_level: str


class CatalogueResponse(BaseModel):
    models: list[Model]
    taxonomies: list[str]
    crosswalks: list[str]
    careers_model: str | None = Field(description="The --careers model, used when a request has no taxonomy")
    limits: dict[str, int]


@router.get("/health", operation_id="health")
async def get_health() -> Health:
    """Report that the server is running. No token is required."""
    return Health()


@router.get("/catalogue", operation_id="catalogue")
def get_catalogue(request: Request) -> CatalogueResponse:
    """List the resource names and limits. A model's taxonomy has the model's name."""
    services = get_services(request)
    registry = services.registry
    models = [Model(**model._asdict()) for model in registry.list_models()]
    return CatalogueResponse(
        models=models,
        taxonomies=[model.name for model in models],
        crosswalks=list(registry.crosswalk_paths),
        careers_model=registry.careers_model,
        limits={
            "upload_bytes": services.max_upload_bytes,
            "json_bytes": MAX_JSON_BYTES,
            "resume_bytes": MAX_DOCUMENT_BYTES,
            "batch": MAX_BATCH_SIZE,
        },
    )


@router.get("/activities", operation_id="list_activities")
async def list_activities(request: Request) -> list[Activity]:
    """List the progress of slow work that requests are waiting for. A review reports its own job."""
    return get_services(request).activities.list_activities()
