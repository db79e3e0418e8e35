// The browser's store of head logs that the server has not yet acknowledged. They would overflow localStorage.

const STORE_NAME = "logs";
let databasePromise;

function waitForRequest(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

function openDatabase() {
  const request = indexedDB.open("head logs");
  request.onupgradeneeded = () => request.result.createObjectStore(STORE_NAME);
  return waitForRequest(request);
}

/**
 * Calls a method of the IndexedDB object store. Resolves with undefined on a failure, which must not block answers.
 * @param {"put" | "get" | "delete"} method
 */
export async function callHeadLogStore(method, ...parameters) {
  try {
    const database = await (databasePromise ??= openDatabase());
    const store = database.transaction(STORE_NAME, "readwrite").objectStore(STORE_NAME);
    return await waitForRequest(store[method](...parameters));
  } catch (error) {
    console.warn(error);
  }
}
