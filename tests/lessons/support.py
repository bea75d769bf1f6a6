import httpx2

from reflexq.memory.lesson import Evidence, Lesson, Source, digest, lesson_id

PREAMBLE = "".join(
    f"Rule {n}: requests in queue {n} are logged and reviewed weekly.\n" for n in range(40)
)
CHARGE = "Charge 20 dollars to the customer's card."
RIVER = "How long is the Mississippi river?"


def add(store, text, task=CHARGE, *, failure=None, state="candidate", **evidence):
    lesson = Lesson(id=lesson_id(text), text=text, state=state, evidence=Evidence(**evidence))
    store.add(lesson, Source(task=task, failure=failure))
    return lesson.id


def texts_in_chroma(backend, namespace):
    url = f"{backend.chroma_url()}/api/v2/tenants/default_tenant/databases/default_database"
    with httpx2.Client(base_url=url, trust_env=False) as http:
        collections = http.get("/collections", params={"limit": 10_000}).json()
        ours = [one["id"] for one in collections if digest(namespace) in one["name"]]
        found = [http.post(f"/collections/{one}/get", json={}).json() for one in ours]
    return {text for one in found for text in one["documents"]}
