// The + and − buttons and the running total. The form works without them.

const form = document.getElementById("order");
const products = [...form.querySelectorAll(".product")];
const euros = new Intl.NumberFormat("en-IE", { style: "currency", currency: "EUR" });

function quantity(product) {
  // Arabic and Persian digits end in the same four bits as the digit they stand for.
  const typed = product.querySelector("input").value.trim();
  const digits = typed.replace(/[٠-٩۰-۹]/g, (digit) => digit.charCodeAt(0) % 16);
  return /^\d*$/.test(digits) ? Number(digits) : NaN;
}

function showTotal() {
  const tins = products.reduce((sum, product) => sum + quantity(product), 0);
  const cents = products.reduce((sum, product) => sum + quantity(product) * product.dataset.cents, 0);
  form.elements.tins.value = Number.isNaN(tins) ? "" : `${tins} ${tins === 1 ? "tin" : "tins"}`;
  form.elements.total.value = Number.isNaN(cents) ? "" : euros.format(cents / 100);
}

for (const button of form.querySelectorAll("[data-step]")) {
  button.addEventListener("click", () => {
    const product = button.closest(".product");
    const wanted = (quantity(product) || 0) + Number(button.dataset.step);
    product.querySelector("input").value = Math.max(wanted, 0) || "";
    showTotal();
  });
}

form.addEventListener("input", showTotal);
addEventListener("pageshow", showTotal);
showTotal();
form.querySelector("[aria-invalid]")?.focus();
